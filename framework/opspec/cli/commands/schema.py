"""opspec schema"""

import json

import click

from opspec.spec.schema import SpecKeys


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of a spec, for editors."""
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **SpecKeys.model_json_schema(),
    }
    schema["anyOf"] = [{"required": ["graph"]}, {"required": ["define"]}]
    click.echo(json.dumps(schema | {"title": "opspec spec"}, indent=2))
