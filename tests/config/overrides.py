from hierjax.config.parsing import override
from hierjax.settings.schema import copy_config


def apply_overrides(config, flags):
    """A checked copy of `config` with flags applied."""
    config = copy_config(config)
    override(config, flags)
    config.validate()
    return config
