#!/bin/bash
# DevStack still starts and stops devstack@c-sch and devstack@n-sch. A drop-in changes what each runs.

declare -gA SCHEDSVC_STOCK_SERVICES=([cinder]=c-sch [nova]=n-sch)

function schedsvc_conf {
    if [[ $1 == cinder ]]; then echo "$CINDER_CONF"; else echo "$NOVA_CONF"; fi
}

function schedsvc_drop_in {
    echo "$SYSTEMD_DIR/devstack@${SCHEDSVC_STOCK_SERVICES[$1]}.service.d/schedsvc.conf"
}

# Runs its argument once for each project whose scheduler is to be replaced.
function schedsvc_for_each {
    local project
    for project in ${SCHEDSVC_REPLACES//,/ }; do
        if [[ $project != cinder && $project != nova ]]; then
            die $LINENO "SCHEDSVC_REPLACES may hold cinder and nova, not '$project'"
        fi
        if is_service_enabled "${SCHEDSVC_STOCK_SERVICES[$project]}"; then
            "$1" "$project"
        fi
    done
}

function schedsvc_announce {
    echo_summary "schedsvc will replace $1-scheduler"
}

function schedsvc_replace {
    local file
    file=$(schedsvc_drop_in "$1")
    sudo mkdir -p "${file%/*}"
    sudo tee "$file" >/dev/null <<EOF
[Service]
Type=notify
TimeoutStartSec=300
ExecStart=
ExecStart="$(get_python_exec_prefix)/schedsvc-$1" --config-file "$(schedsvc_conf "$1")"
EOF
}

function schedsvc_check {
    "$(get_python_exec_prefix)/schedsvc" check --service "$1" --config-file "$(schedsvc_conf "$1")"
}

function schedsvc_restore_stock {
    sudo rm -f "$(schedsvc_drop_in cinder)" "$(schedsvc_drop_in nova)"
}

case "$1 ${2:-}" in
    "stack pre-install")
        schedsvc_for_each schedsvc_announce
        ;;
    "stack install")
        pip_install "$SCHEDSVC_DIR"
        ;;
    "stack post-config")
        schedsvc_restore_stock
        schedsvc_for_each schedsvc_replace
        $SYSTEMCTL daemon-reload
        ;;
    "stack extra")
        schedsvc_for_each schedsvc_check
        ;;
    "unstack "* | "clean "*)
        schedsvc_restore_stock
        $SYSTEMCTL daemon-reload
        ;;
esac
