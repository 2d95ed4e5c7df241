#!/bin/sh
# Run as root on the ingress host. It downloads nothing, checks before it changes anything,
# and restarts only what has changed.
set -eu
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
cd -- "$(dirname -- "$0")"

controller=/usr/local/bin/haproxy-ingress-controller
home=/etc/haproxy-ingress
problems=0
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

problem() {
    printf '%s\n    %s\n' "$1" "$2" >&2
    problems=$((problems + 1))
}

check_host() {
    [ "$(id -u)" = 0 ] || problem "This needs root." "Run it with sudo."
    ip -o -4 address show | grep -qF " inet $address/" ||
        problem "This host does not have the address $address." \
            "Run this on the ingress host, or correct addons.haproxy.address."
    systemd=$(systemctl --version 2>/dev/null | sed -n '1s/^systemd \([0-9]*\).*/\1/p')
    [ "${systemd:-0}" -ge 247 ] ||
        problem "The unit needs systemd 247 or later." "Use Debian 11, Ubuntu 22.04 or later."
    /usr/sbin/haproxy -v 2>/dev/null | grep -qF " version $series." ||
        problem "The controller $version needs HAProxy $series as /usr/sbin/haproxy." \
            "Install that version of the package haproxy, or change addons.haproxy.version."
}

check_bird() {
    if ! bird --version 2>&1 | grep -q '^BIRD version v\{0,1\}[23]\.'; then
        problem "BIRD 2 is not installed." "Install the package bird2. The package bird is BIRD 1."
    elif ! bird -p -c bird.conf; then
        problem "BIRD rejects bird.conf." "Write the bundle again."
    fi
}

check_controller() {
    if [ -f "$archive" ]; then
        tar -xzf "$archive" -C "$work" haproxy-ingress-controller ||
            problem "$archive is damaged." "Copy it again from $archive_url"
    elif ! [ -x "$controller" ] || ! grep -qsxF "$version" "$home/version"; then
        problem "The controller $version is neither in this folder nor installed from a bundle." \
            "Put $archive_url beside this script."
    fi
}

# put SOURCE TARGET MODE SERVICE. The note outlives an interrupted run, so the next one restarts.
put() {
    if ! cmp -s "$1" "$2"; then
        touch "$home/$4.pending"
        install -D -m "$3" "$1" "$2.new"
        mv -f "$2.new" "$2"
        echo "Wrote $2"
    fi
    chmod "$3" "$2"
}

# activate SERVICE VERB
activate() {
    systemctl enable --quiet "$1"
    if [ -e "$home/$1.pending" ]; then
        systemctl daemon-reload
        systemctl "$2" "$1"
        rm "$home/$1.pending"
    else
        systemctl start "$1"
    fi
}

install_bird() {
    if [ -f /etc/bird/bird.conf ] && ! grep -qxF "$mark" /etc/bird/bird.conf; then
        cp -p --backup=numbered /etc/bird/bird.conf /etc/bird/bird.conf.before-ingress
        echo "Kept the former config as /etc/bird/bird.conf.before-ingress"
    fi
    put bird.conf /etc/bird/bird.conf 644 bird
    activate bird reload-or-restart
}

install_controller() {
    if [ -f "$archive" ]; then
        put "$work/haproxy-ingress-controller" "$controller" 755 haproxy-ingress
        # Its --version may say "dev".
        echo "$version" >"$home/version"
    fi
    put kubeconfig "$home/kubeconfig" 600 haproxy-ingress
    put haproxy-ingress.service /etc/systemd/system/haproxy-ingress.service 644 haproxy-ingress
    # The controller runs its own HAProxy, which needs the same ports.
    if systemctl is-enabled --quiet haproxy 2>/dev/null; then
        systemctl disable --now haproxy
    fi
    activate haproxy-ingress restart
}

for file in kubeconfig haproxy-ingress.service; do
    [ -r "$file" ] || problem "$file is missing or unreadable." "Copy the whole bundle."
done
check_host
check_controller
if "$with_bird"; then check_bird; fi
if [ "$problems" -gt 0 ]; then
    echo "Nothing was changed." >&2
    exit 2
fi

install -d -m 700 "$home"
if "$with_bird"; then install_bird; fi
install_controller
printf 'The ingress of %s is installed. Its log: journalctl -u haproxy-ingress\n' "$cluster"
