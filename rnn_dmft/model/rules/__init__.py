"""Learning rules. Each gives its network equations and their mean field."""
