"""What words.py is made of: splitting texts into terms, a vocabulary of them, and learning their weights."""
