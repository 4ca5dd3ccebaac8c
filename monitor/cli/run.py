"""`run`: the daemon."""

import signal
from argparse import Namespace
from functools import partial

from monitor.errors import ConfigError


def main(arguments: Namespace) -> None:
    # A reload that is asked for while the libraries load must not end the process.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    import uvloop

    from monitor.cli.options import reference_settings, served_config, single_model_config
    from monitor.daemon.service import Daemon

    options = [key for key, value in vars(arguments).items() if value]
    options = [key for key in options if key not in ("command", "config", "listen", "no_auth")]
    if arguments.config and options:
        option = options[0].replace("_", "-")
        raise ConfigError(f"--{option} is for running without a config. Set it in the config.")
    if arguments.config:
        daemon = Daemon(partial(served_config, arguments), arguments.config)
    elif arguments.reference:
        name, settings = arguments.model or "default", reference_settings(arguments)
        daemon = Daemon(partial(single_model_config, name, settings, arguments))
    else:
        raise ConfigError("run needs a CONFIG, or --reference FILE.")
    uvloop.run(daemon.run())
