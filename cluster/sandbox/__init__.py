"""A simulated site. It judges the product, so it shares no logic with it."""
