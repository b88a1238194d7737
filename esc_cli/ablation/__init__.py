"""The paper's tables: cells as recipe overrides, trained, tested against each other and tabulated."""
