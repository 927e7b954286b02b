"""Base classes, fitting engine and fitted result that the three filters share."""
