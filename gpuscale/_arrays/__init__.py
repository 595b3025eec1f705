"""What differs between array libraries, so that no other layer has to know."""
