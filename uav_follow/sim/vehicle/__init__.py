"""The simulated vehicle: dynamics, sensors, autopilot emulator and MAVROS emulator."""
