"""The Guru Meditation report, which every OpenStack service writes on SIGUSR2."""

from importlib.metadata import version

from oslo_config import cfg
from oslo_reports import opts
from oslo_reports.guru_meditation_report import TextGuruMeditation

from schedsvc.config.loading import ConfigError, option_label
from schedsvc.engine.text import plain


class _Release:
    """Our name and version, in the form that oslo.reports expects."""

    def vendor_string(self) -> str:
        return "schedsvc"

    product_string = vendor_string

    def version_string_with_package(self) -> str:
        return version("schedsvc")


def register_options(conf: cfg.ConfigOpts) -> None:
    opts.set_defaults(conf)


def watch_trigger_file(conf: cfg.ConfigOpts, service_name: str) -> None:
    """Write a report whenever `[oslo_reports] file_event_handler` is touched, if it is set."""
    if path := conf.oslo_reports.file_event_handler:
        try:
            TextGuruMeditation.setup_autorun(_Release(), service_name, conf=conf)
        except OSError as error:
            label = option_label("file_event_handler", "oslo_reports")
            raise ConfigError(f"{label}: cannot watch {plain(path)}: {error.strerror}") from None


def write(conf: cfg.ConfigOpts, service_name: str) -> None:
    """Write a report to standard error, or to a file in `[oslo_reports] log_dir`."""
    TextGuruMeditation.handle_signal(_Release(), service_name, conf.oslo_reports.log_dir, None)
