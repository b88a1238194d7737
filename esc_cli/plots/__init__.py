"""Pictures. Nothing here knows about models or stores."""
