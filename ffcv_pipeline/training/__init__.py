"""The trainer behind `ffcv-pipeline train` and `ffcv-pipeline export`. Its interface is the commands and the config.

`config` declares the keys and `config_files` reads them; `launch` starts the ranks; `session` puts a run together,
fresh or from a checkpoint; `loop` runs it. Start reading at `loop`.
"""

__all__: list[str] = []
