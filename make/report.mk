# The HTML report is checked in a real browser.
.PHONY: browser
browser:
	@command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| { echo "install a browser first: apt install chromium"; exit 1; }

test-servers: browser
