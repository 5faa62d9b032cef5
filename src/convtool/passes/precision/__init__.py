"""Mixed precision: which nodes run in half precision, and the Casts around them."""
