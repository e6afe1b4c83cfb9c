# For the companion: Qt's system libraries, a notification server and a tray. For a remote: sshd.
# Debian would start sshd as a service, which a policy that answers 101 forbids.
(
  set -eu
  if [ ! -e /usr/sbin/policy-rc.d ]; then
    printf '#!/bin/sh\nexit 101\n' > /usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
    trap 'rm /usr/sbin/policy-rc.d' EXIT
  fi
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    openssh-client openssh-server dunst trayer xdotool xvfb openbox dbus-x11 \
    fonts-dejavu-core libegl1 libgl1 libfontconfig1 libdbus-1-3 libxkbcommon-x11-0 libxcb-cursor0 \
    libxcb-icccm4 libxcb-keysyms1 libxcb-shape0
)
