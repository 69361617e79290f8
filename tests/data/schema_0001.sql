INSERT INTO machines (id, name) VALUES ('mac_1', 'm');
INSERT INTO devices VALUES ('dev_1', 'mac_1', 'cpu:c', 'c', 'cpu', true, '{"key": "cpu:c", "name": "c", "kind": "cpu"}');
INSERT INTO sweeps VALUES ('swp_1', 'old', '2026-12-01 10:00:00', 'ridgeline', '{"models": ["m.onnx"], "rounds": 1, "budget": 5}');
INSERT INTO points VALUES ('res_1', 'swp_1', 'mac_1', 'dev_1', 0, 'm.onnx', 'abc', false, '{"batch": 1}', 'f', 'w', NULL, '[]', false, 1, 0.5, 1, NULL);
INSERT INTO environments VALUES ('env_1', '{}');
INSERT INTO trials (id, point_id, environment_id, round, measured_at, status, median_ms) VALUES ('try_1', 'res_1', 'env_1', 1, '2026-12-01 10:00:01', 'ok', 2.5);
INSERT INTO summaries (point_id, measured_at, status, warnings, latency_ms, shapes) VALUES ('res_1', '2026-12-01 10:00:01', 'ok', '[]', 2.5, '{"x": [1, 4]}');
