"""opspec schema"""

import json

import click

from opspec.frontends.yaml.schema import SpecKeys
from opspec.result.format import Results


@click.command("schema")
@click.argument("kind", type=click.Choice(["spec", "results"], False), default="spec")
def command(kind: str) -> None:
    """Print the JSON Schema of a spec, for editors, or of what `opspec run --json` writes."""
    if kind == "results":
        schema = Results.model_json_schema()
    else:
        schema = SpecKeys.model_json_schema()
        schema["anyOf"] = [{"required": ["graph"]}, {"required": ["define"]}]
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    click.echo(json.dumps(draft | schema | {"title": f"opspec {kind}"}, indent=2))
