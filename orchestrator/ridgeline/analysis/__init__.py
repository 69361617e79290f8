"""Records in, conclusions out. Nothing here knows Ray, SQL or a terminal."""
