"""From a query and its hits to distances, and from distances to an order."""
