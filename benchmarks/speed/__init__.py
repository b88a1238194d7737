"""Every timing that the docs give. Run it on an idle machine."""
