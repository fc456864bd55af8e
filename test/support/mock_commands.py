"""Run the repository's shell scripts with only mock commands on PATH, so that they install nothing."""

import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
BASH = shutil.which("bash")


class MockCommands:
    def __init__(self, directory):
        self.directory = directory
        self.bin_directory = directory / "bin"
        self.bin_directory.mkdir()
        self._log_path = directory / "commands.log"
        self._log_path.touch()

    def add_command(self, name, body=""):
        """Create a command that logs its arguments and then runs the Bash code `body`."""
        path = self.bin_directory / name
        path.write_text(f'#!{BASH}\necho "{name} $*" >>"{self._log_path}"\n{body}\n')
        path.chmod(0o755)

    def allow_command(self, name):
        (self.bin_directory / name).symlink_to(shutil.which(name))

    def read_log(self):
        return self._log_path.read_text()

    def run_script(self, path, *arguments, **variables):
        environment = {"PATH": self.bin_directory, "HOME": self.directory, **variables}
        return subprocess.run(
            [BASH, path, *arguments], env=environment, input="", capture_output=True, text=True, timeout=60
        )
