"""Each alert of one segment, with the state that is stored of it."""
