"""Wire formats. Each provider's shapes stay in its own package, behind `dialect.Dialect`."""
