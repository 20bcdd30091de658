"""opspec schema"""

import json

import click
import pydantic

from opspec.spec.schema import SpecKeys


@click.command("schema")
@click.argument("kind", type=click.Choice(["spec", "results"], False), default="spec")
def command(kind: str) -> None:
    """Print the JSON Schema of a spec, for editors, or of what `opspec run --json` writes."""
    if kind == "results":
        from opspec.result.format import Results

        schema = Results.model_json_schema()
    else:
        schema = pydantic.TypeAdapter(SpecKeys).json_schema()
        schema["anyOf"] = [{"required": ["graph"]}, {"required": ["define"]}]
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    click.echo(json.dumps(draft | schema | {"title": f"opspec {kind}"}, indent=2))
