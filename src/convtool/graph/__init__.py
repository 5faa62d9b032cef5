"""The one graph that every format becomes, and the tools to read and change it."""
