-- A database as the first release wrote it.
BEGIN TRANSACTION;
CREATE TABLE cells (position INTEGER PRIMARY KEY, parameters TEXT NOT NULL, run INTEGER REFERENCES runs);
INSERT INTO "cells" VALUES(0,'{"matrix.calls": 6, "seed": 0, "tightness": 0, "solver": "lmi"}',1);
INSERT INTO "cells" VALUES(1,'{"matrix.calls": 6, "seed": 0, "tightness": 0.9, "solver": "lmi"}',2);
CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "meta" VALUES('format','ctr-sweep/1');
INSERT INTO "meta" VALUES('axes','{"matrix.calls": [6], "seed": [0], "tightness": [0, 0.9], "solver": ["lmi"]}');
CREATE TABLE runs (id INTEGER PRIMARY KEY, key TEXT, parameters TEXT, calls INTEGER, bound TEXT, status TEXT NOT NULL, peak TEXT, cost TEXT, lower_bound TEXT, seconds REAL, build_seconds REAL, solve_seconds REAL, timed_out INTEGER NOT NULL, extra_cost TEXT, gap REAL, split_peak TEXT, least_memory TEXT, joint_calls INTEGER, stored_results INTEGER, solver_used TEXT, tie TEXT, time_limit REAL, gap_limit REAL, memory_limit INTEGER, error TEXT, finished TEXT, fingerprint TEXT, solver_version TEXT, packages TEXT, scheme TEXT);
INSERT INTO "runs" VALUES(1,'91064f3b9467c70f24635939f23e0520da3e54e761d0a6cddf13098221eb5d7e','{"matrix.calls": 6, "seed": 0, "tightness": 0, "solver": "lmi"}',6,'385','feasible','336','466',NULL,0.001146,0.0,0.001146,0,'64',NULL,'385','288',1,0,'lmi',NULL,60.0,0.0001,NULL,NULL,'2026-12-31T10:55:30+00:00','3dad83f040ce73592c48e0a385499ed6641cc9c29f74c870a5cc6b7d3f173599','f7cc89c0cd99 numba-0.68.1','{"python": "3.11.7", "highspy": "1.16.1", "numba": "0.68.1", "numpy": "2.4.6", "pyomo": "6.11.0", "scipy": "1.17.1"}','{"format": "ctr-scheme/1", "joint": ["s5"], "results": []}');
INSERT INTO "runs" VALUES(2,'e99632b2ac260ca14f568de991586a3df442c068beb9b2e4d32f24d3cd8310be','{"matrix.calls": 6, "seed": 0, "tightness": 0.9, "solver": "lmi"}',6,'297','feasible','290','988',NULL,0.001306,0.0,0.001306,0,'586',NULL,'385','288',3,0,'lmi',NULL,60.0,0.0001,NULL,NULL,'2026-12-31T10:55:30+00:00','3dad83f040ce73592c48e0a385499ed6641cc9c29f74c870a5cc6b7d3f173599','f7cc89c0cd99 numba-0.68.1','{"python": "3.11.7", "highspy": "1.16.1", "numba": "0.68.1", "numpy": "2.4.6", "pyomo": "6.11.0", "scipy": "1.17.1"}','{"format": "ctr-scheme/1", "joint": ["s2", "s3", "s5"], "results": []}');
CREATE INDEX runs_by_key ON runs (key);
COMMIT;
