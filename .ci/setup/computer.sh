# A desktop of the tests' own (tests/desktops.py), and real apps to use on it.
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
  at-spi2-core dbus-x11 fonts-dejavu-core galculator mousepad openbox x11-apps xdotool xterm xvfb zenity
