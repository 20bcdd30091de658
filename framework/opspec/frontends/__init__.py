"""A package for each kind of source. Each gives cases, whose programs the one builder makes."""
