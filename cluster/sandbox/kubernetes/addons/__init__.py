"""What the add-ons' programs do, one module each."""
