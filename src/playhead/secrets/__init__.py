"""Finding credentials, and replacing them with markers in what is stored. No I/O."""
