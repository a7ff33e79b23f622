"""The proxy. A search goes from app.py to service.py, which widens, relays and re-ranks it."""
