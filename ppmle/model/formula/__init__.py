"""A Bambi model's formula, kept so that its design can be made again for other rows."""
