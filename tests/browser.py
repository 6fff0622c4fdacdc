"""A real browser, without a screen."""

import os
import shutil


def in_browser(work, url):
    """Open a page. The output has the document as it then is, and the errors the console."""
    browser = next(filter(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += [f"--user-data-dir={work.root}/profile", "--enable-logging=stderr", "--dump-dom"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    return work.run(browser, *flags, url)
