"""Support for the stages that call other libraries' transforms: ModuleWrapper and PerSample."""
