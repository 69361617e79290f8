"""Turns what people have (folders, text, pictures and labels) into arrays. It runs on their own computer."""
