"""The YAML and the expressions that specs, settings and known failures are written in."""
