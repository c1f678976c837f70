#!/bin/sh
# usage: install.sh FOLDER PACKAGE
# Installs schedsvc in FOLDER and changes nothing else. FOLDER/commands is to come first on the PATH.
set -eu
folder=$1 package=$2
mkdir -p "$folder/commands"
: > "$folder/constraints.txt"

if [ -n "${SEPARATE_PYTHON:-}" ]; then
    "$SEPARATE_PYTHON" -m venv "$folder"
else
    # The new environment sees the service's packages, and so its plugins. It adds only what is missing.
    python3 -m venv --without-pip "$folder"
    python3 -c 'import site; [print(f"import site; site.addsitedir({p!r})") for p in site.getsitepackages()]' \
        > "$("$folder/bin/python" -c 'import site; print(site.getsitepackages()[0])')/service.pth"
    python3 -m pip list --format=freeze --exclude schedsvc > "$folder/constraints.txt"
fi
# shellcheck disable=SC2086 # PIP_OPTIONS is a list of words.
"$folder/bin/python" -m pip install --no-cache-dir --constraint "$folder/constraints.txt" ${PIP_OPTIONS:-} "$package"

ln -s "$folder"/bin/schedsvc* "$folder/commands"
found=
for name in cinder-scheduler nova-scheduler; do
    if stock=$(command -v $name); then
        printf '#!/bin/sh\nexec %s/bin/schedsvc-launch %s "$@"\n' "$folder" "$stock" > "$folder/commands/$name"
        chmod 755 "$folder/commands/$name"
        found=yes
    fi
done
[ -n "$found" ] || { echo "install.sh: neither nova-scheduler nor cinder-scheduler is on the PATH" >&2; exit 1; }
