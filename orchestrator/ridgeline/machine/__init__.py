"""This computer as one of a lab's machines."""
