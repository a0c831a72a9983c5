"""Shrinks a failing operator case to a script that needs only torch and the back end."""
