"""Steps between epochs, on what ordinary steps would move too slowly."""
