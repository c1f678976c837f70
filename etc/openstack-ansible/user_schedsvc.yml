# Copy to /etc/openstack_deploy/. After each change: openstack-ansible openstack.osa.nova openstack.osa.cinder
schedsvc_package: "schedsvc[console,journal] @ git+https://git.example.org/schedsvc@main"
# First shadow, then schedsvc to switch, or stock to go back. A port of 0 starts no console.
schedsvc_nova: OS_SCHEDSVC__LAUNCH=shadow OS_SCHEDSVC__LAUNCH_CONSOLE_PORT=0
schedsvc_cinder: OS_SCHEDSVC__LAUNCH=shadow OS_SCHEDSVC__LAUNCH_CONSOLE_PORT=0

nova_user_pip_packages: ["{{ schedsvc_package }}"]
nova_scheduler_init_overrides:
  Service:
    Environment: "{{ schedsvc_nova }}"
    ExecStart: "{{ nova_bin }}/schedsvc-launch {{ nova_bin }}/nova-scheduler"
cinder_user_pip_packages: ["{{ schedsvc_package }}"]
cinder_scheduler_init_overrides:
  Service:
    Environment: "{{ schedsvc_cinder }}"
    ExecStart: "{{ cinder_bin }}/schedsvc-launch {{ cinder_bin }}/cinder-scheduler"
