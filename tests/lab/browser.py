"""A real Chromium, without a window."""

import os

from selenium import webdriver
from selenium.common import JavascriptException, TimeoutException
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from tests.lab.basics import program, wait_for

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --hide-scrollbars"
)
SETTLED = """
const ready = document.readyState == 'complete' && !window.isOld;
return ready && !document.querySelector('meta[http-equiv=refresh]')
"""


class Browser:
    def __init__(self, downloads):
        options = webdriver.ChromeOptions()
        options.binary_location = program("chromium", "chromium")
        # Chromium does not start as root with its sandbox.
        for flag in (*FLAGS.split(), *["--no-sandbox"] * (os.geteuid() == 0)):
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
        self.downloads = downloads
        self.driver = webdriver.Chrome(options, Service(program("chromedriver", "chromium-driver")))
        self.show_as(1360, "light")

    def close(self):
        self.driver.quit()

    def show_as(self, width, scheme):
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def run(self, script):
        return self.driver.execute_script(script)

    def _navigate(self, action):
        """Returns the text of the page, once it has stopped reloading itself."""
        self.run("window.isOld = true")
        action()
        wait_for("the page", lambda: self.run(SETTLED), ignore=(JavascriptException, TimeoutException))
        return " ".join(self.find("main").text.split())

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def open(self, url):
        return self._navigate(lambda: self.driver.get(url))

    def link(self, text):
        return self.driver.find_element(By.PARTIAL_LINK_TEXT, text)

    def follow(self, text):
        """By keyboard, as is `submit`."""
        return self._navigate(lambda: self.link(text).send_keys(Keys.ENTER))

    def submit(self, **values):
        for name, value in values.items():
            if (field := self.find(f"[name={name}]")).tag_name != "select":
                field.clear()
            field.send_keys(str(value))
        button = field.find_element(By.XPATH, "ancestor::form//button")
        return self._navigate(lambda: button.send_keys(Keys.ENTER))

    def errors(self):
        """What was logged since the last call, such as a breach of the content security policy."""
        return [entry["message"] for entry in self.driver.get_log("browser")]
