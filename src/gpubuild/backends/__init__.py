"""Back ends turn an extension into steps. `base` holds what they have in common."""
