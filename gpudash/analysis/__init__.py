"""Pure functions over data. Nothing here touches torch."""
