"""The Alembic environment. It runs on the connection that `schedsvc.store.migrate` passes in."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    version_table=context.config.attributes["version_table"],
)
with context.begin_transaction():
    context.run_migrations()
