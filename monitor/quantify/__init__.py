"""EM, calibration, correction, intervals and the audit: arrays in, arrays out."""
