"""How events and tables travel and are stored."""
