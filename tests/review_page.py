"""`esc review` as a process, and a real browser to drive its page."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.support.ui import WebDriverWait


@contextmanager
def serving(*words):
    """Yields the process and its page's address."""
    command = [sys.executable, "-m", "esc_cli", "review", "--no-browser", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:")
            yield process, address
        finally:
            process.kill()


class Browser(webdriver.Chrome):
    def __init__(self):
        options = webdriver.ChromeOptions()
        flags = ["--headless", "--window-size=1280,860", "--disable-gpu", "--disable-component-update"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            flags.append("--no-sandbox")
        for flag in flags:
            options.add_argument(flag)
        # With the driver's path given, Selenium looks for none on the network.
        super().__init__(options, webdriver.ChromeService(shutil.which("chromedriver")))

    def text(self, name):
        return self.find_element("id", name).text

    def click(self, name):
        self.find_element("id", name).click()

    def press(self, keys):
        webdriver.ActionChains(self, duration=0).send_keys(keys).perform()

    def until(self, condition):
        return WebDriverWait(self, 60, 0.05).until(lambda _: condition())

    def stop_polling(self):
        """Holds back the page's polls for good. Once one is held, no earlier one is still on its way."""
        self.execute_script("""
            const send = fetch;
            window.fetch = (path, post) =>
                path === "state" ? new Promise(() => (window.isHeld = true)) : send(path, post);
        """)
        self.until(lambda: self.execute_script("return window.isHeld"))

    def ready(self):
        """Waits for a clip that can be answered, and returns where it lies."""
        self.until(self.find_element("id", "yes").is_enabled)
        return self.text("place")

    def answer(self, key):
        """Returns where the clip lay, once the page has moved on."""
        place, counts = self.ready(), self.text("counts")
        self.press(key)
        self.until(lambda: self.text("counts") != counts)
        return place
