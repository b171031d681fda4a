"""What acts on the client during a fit: the callbacks, the progress bar, the checkpoint and warnings."""

from contextlib import ExitStack

from plboost.dask.worker import ClientStore
from plboost.options import Options
from plboost.training.checkpoint_store import CheckpointStore
from plboost.training.monitor import Round, any_says_stop
from plboost.training.progress import for_trial, is_shown, progress_bar

ON_CLIENT = ("callbacks", "progress", "checkpoint")


class ClientHooks:
    """The first worker's news names its methods. It outlives the workers, so it holds the last saved state."""

    def __init__(self, options: Options) -> None:
        self.callbacks, self._progress = options.get("callbacks", []), options.get("progress")
        self.shows_progress = is_shown(self._progress)
        self._file = CheckpointStore(options["checkpoint"]) if "checkpoint" in options else None
        self.saved = self._file.read() if self._file else b""
        self.warnings: list[str] = []
        self._bar = ExitStack()
        self._answers: dict[str, bool] = {}
        self._earlier_answers: dict[str, bool] = {}

    def start(self) -> ClientStore:
        """For a new set of workers. They may repeat a round, of which the callbacks must not hear twice."""
        self._earlier_answers = dict(self._answers)
        return ClientStore(self.saved, self._file)

    def call_back(self, round: Round) -> bool:
        if (heard := repr(round)) not in self._earlier_answers:
            self._answers[heard] = any_says_stop(self.callbacks, round)
        return self._answers[heard]

    def save(self, saved: bytes) -> None:
        self.saved = saved
        if self._file:
            self._file.write(saved)

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    def open_bar(self, n_rounds: int | None, is_trial: bool) -> None:
        self.close_bar()
        wanted = for_trial(self._progress) if is_trial else self._progress
        self._report = self._bar.enter_context(progress_bar(wanted, n_rounds))

    def report(self, description: str) -> None:
        self._report(lambda: description)

    def close_bar(self) -> None:
        self._bar.close()
