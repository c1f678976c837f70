BEGIN TRANSACTION;
CREATE TABLE schedsvc_claims (
  id VARCHAR(32) NOT NULL,
  version BIGINT NOT NULL,
  service VARCHAR(32) NOT NULL,
  backend VARCHAR(255) NOT NULL,
  target VARCHAR(255) NOT NULL,
  amounts VARCHAR(1024) NOT NULL,
  work VARCHAR(32) NOT NULL,
  resource_id VARCHAR(64) NOT NULL,
  message_id VARCHAR(64) NOT NULL,
  goal BIGINT,
  created_at DATETIME NOT NULL,
  finished_at DATETIME,
  detail TEXT,
  PRIMARY KEY (id)
);
INSERT INTO "schedsvc_claims" VALUES('9fc95bb6035e43a986b94f4f9a34719a',8,'volume','store1@lvm','store1@lvm#fast','{"gb": 50}','create','vol-placed','5b836a5d2fcd488ea9db921cdef1f69b',NULL,'2026-12-25 19:35:50.110801',NULL,NULL);
INSERT INTO "schedsvc_claims" VALUES('3cb63241aa8549d9906296bcfed1e0cf',11,'volume','store1@lvm','store1@lvm#slow','{"gb": 10}','create','vol-done','6c0c8a5371994d4e88dfbb3eaa29f34c',NULL,'2026-12-25 19:35:50.210563','2026-12-25 19:35:50.264589',NULL);
INSERT INTO "schedsvc_claims" VALUES('20c514627a914937980837b580983c72',11,'compute','node1','node1','{"vcpus": 2, "memory_mb": 4096, "disk_gb": 20}','create','server-placed','cc425552b64b402fbb3481145c50c1fc',NULL,'2026-12-25 19:35:50.264589',NULL,'{"host": "node1", "flavor": "small", "group": "web"}');
INSERT INTO "schedsvc_claims" VALUES('eba6ddfa20e7444bb1a5e9ee0c830828',13,'network','gateway1','gateway1','{"networks": 1}','create','net-placed','d8a9c7e0c1b941b7b2a7f91aca83dd98',NULL,'2026-12-25 19:35:50.372956',NULL,NULL);
INSERT INTO "schedsvc_claims" VALUES('f0b6f4b368664ee3bb55c0879c76a586',16,'nova','22222222-0000-4000-8000-000000000000','nova1','{"vcpus": 2, "memory_mb": 4096, "disk_gb": 20}','boot','33333333-0000-4000-8000-000000000000','cccccccccccccccccccccccccccccccc',NULL,'2026-12-25 19:36:08.983852',NULL,'{"owner": "ffffffffffffffffffffffffffffffff", "host": "nova1", "node": "nova1", "group": "44444444-0000-4000-8000-000000000000", "flavor_id": 7, "consumer": {"allocations": {"11111111-0000-4000-8000-000000000000": {"resources": {"VCPU": 2, "MEMORY_MB": 4096, "DISK_GB": 20}}}, "consumer_generation": null, "project_id": "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb", "user_id": "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"}, "taken": {"11111111-0000-4000-8000-000000000000": {"VCPU": 2, "MEMORY_MB": 4096, "DISK_GB": 20}}, "previous": {}, "selections": [{"nova_object.name": "Selection", "nova_object.namespace": "nova", "nova_object.version": "1.1", "nova_object.data": {"compute_node_uuid": "11111111-0000-4000-8000-000000000000", "service_host": "nova1", "nodename": "nova1", "cell_uuid": "22222222-0000-4000-8000-000000000000", "availability_zone": "nova", "limits": {"nova_object.name": "SchedulerLimits", "nova_object.namespace": "nova", "nova_object.version": "1.0", "nova_object.data": {"numa_topology": null, "vcpu": null, "disk_gb": null, "memory_mb": null}}, "allocation_request": "{\"allocations\": {\"11111111-0000-4000-8000-000000000000\": {\"resources\": {\"VCPU\": 2, \"MEMORY_MB\": 4096, \"DISK_GB\": 20}}}, \"mappings\": {\"\": [\"11111111-0000-4000-8000-000000000000\"]}}", "allocation_request_version": "1.36"}}], "lease_seconds": 60.0, "abandoned": false, "landed_at": null}');
CREATE TABLE schedsvc_decisions (
  id INTEGER NOT NULL,
  created_at DATETIME NOT NULL,
  scheduler VARCHAR(255) NOT NULL,
  request_id VARCHAR(64),
  resource_id VARCHAR(64),
  operation VARCHAR(64) NOT NULL,
  chosen VARCHAR(255),
  record TEXT NOT NULL,
  PRIMARY KEY (id)
);
INSERT INTO "schedsvc_decisions" VALUES(1,'2026-12-25 19:35:50.110801','scheduler1','req-a37328e8-729d-4343-9100-73c550007dcd','vol-placed','create_volume','store1@lvm#fast','{"format":1,"request":{"size":50,"volume_type":"fast","availability_zones":[],"extra_specs":{"tier":"ssd"},"tried":[],"hints":[],"current_pool":null},"cause":null,"code":null,"hints":[],"seed":129443483050757,"considered":3,"absent":[{"host":"store3@lvm","count":1,"code":"service_disabled","subject":"repair"}],"stages":[{"name":"AvailabilityZoneFilter","before":3,"after":3,"skipped":true,"reasons":[]},{"name":"CapabilitiesFilter","before":3,"after":2,"skipped":false,"reasons":[{"host":"store1@lvm#slow","count":1,"code":"capability_mismatch","subject":"tier","wanted":"''ssd''","found":"''hdd''"}]},{"name":"CapacityFilter","before":2,"after":2,"skipped":false,"reasons":[]}],"nearest":[{"host":"store1@lvm#slow","count":1,"code":"capability_mismatch","subject":"tier","wanted":"''ssd''","found":"''hdd''"}],"leaders":[{"host":"store1@lvm#fast","total":1.0,"scores":[{"weigher":"CapacityWeigher","raw":400.0,"multiplier":1.0,"weighted":1.0}]},{"host":"store2@lvm#fast","total":0.0,"scores":[{"weigher":"CapacityWeigher","raw":300.0,"multiplier":1.0,"weighted":0.0}]}]}');
INSERT INTO "schedsvc_decisions" VALUES(2,'2026-12-25 19:35:50.159676','scheduler1','req-04bbf99e-517d-48bb-8e47-abfd67c0497c','vol-refused','create_volume',NULL,'{"format":1,"request":{"size":600,"volume_type":"fast","availability_zones":[],"extra_specs":{"tier":"ssd"},"tried":[],"hints":[],"current_pool":null},"cause":"CapacityFilter removed the last 2 of 3; store1@lvm#fast: not enough space (GB, with 50 in flight): wanted 600, found 350; not considered: store3@lvm: service disabled (repair)","code":"not_enough_space","hints":[],"seed":190237535690324,"considered":3,"absent":[{"host":"store3@lvm","count":1,"code":"service_disabled","subject":"repair"}],"stages":[{"name":"AvailabilityZoneFilter","before":3,"after":3,"skipped":true,"reasons":[]},{"name":"CapabilitiesFilter","before":3,"after":2,"skipped":false,"reasons":[{"host":"store1@lvm#slow","count":1,"code":"capability_mismatch","subject":"tier","wanted":"''ssd''","found":"''hdd''"}]},{"name":"CapacityFilter","before":2,"after":0,"skipped":false,"reasons":[{"host":"store2@lvm#fast","count":2,"code":"not_enough_space","subject":"GB","wanted":"600","found":"300"}]}],"nearest":[{"host":"store1@lvm#fast","count":1,"code":"not_enough_space","subject":"GB, with 50 in flight","wanted":"600","found":"350"},{"host":"store2@lvm#fast","count":1,"code":"not_enough_space","subject":"GB","wanted":"600","found":"300"}],"leaders":[]}');
INSERT INTO "schedsvc_decisions" VALUES(3,'2026-12-25 19:35:50.210563','scheduler1','req-e35048a6-ebec-49a4-96a6-a7f811a8a7ca','vol-done','create_volume','store1@lvm#slow','{"format":1,"request":{"size":10,"volume_type":"","availability_zones":[],"extra_specs":{},"tried":[],"hints":[],"current_pool":null},"cause":null,"code":null,"hints":[],"seed":18015162423599,"considered":3,"absent":[{"host":"store3@lvm","count":1,"code":"service_disabled","subject":"repair"}],"stages":[{"name":"AvailabilityZoneFilter","before":3,"after":3,"skipped":true,"reasons":[]},{"name":"CapabilitiesFilter","before":3,"after":3,"skipped":true,"reasons":[]},{"name":"CapacityFilter","before":3,"after":3,"skipped":false,"reasons":[]}],"nearest":[],"leaders":[{"host":"store1@lvm#slow","total":1.0,"scores":[{"weigher":"CapacityWeigher","raw":900.0,"multiplier":1.0,"weighted":1.0}]},{"host":"store1@lvm#fast","total":0.08333333333333333,"scores":[{"weigher":"CapacityWeigher","raw":350.0,"multiplier":1.0,"weighted":0.08333333333333333}]},{"host":"store2@lvm#fast","total":0.0,"scores":[{"weigher":"CapacityWeigher","raw":300.0,"multiplier":1.0,"weighted":0.0}]}]}');
INSERT INTO "schedsvc_decisions" VALUES(4,'2026-12-25 19:35:50.264589','scheduler1','req-f3838fcb-5e60-45e6-ab06-45587334f707','server-placed','run_instance','node1','{"format":1,"request":{"flavor":"small","vcpus":2,"memory_mb":4096,"disk_gb":20,"extra_specs":{},"image":"","project_id":"","availability_zone":"","group_policy":"anti-affinity"},"cause":null,"code":null,"hints":[],"seed":154917282299050,"considered":2,"absent":[],"stages":[{"name":"AvailabilityZoneFilter","before":2,"after":2,"skipped":true,"reasons":[]},{"name":"ComputeCapabilitiesFilter","before":2,"after":2,"skipped":true,"reasons":[]},{"name":"ImagePropertiesFilter","before":2,"after":2,"skipped":true,"reasons":[]},{"name":"ServerGroupAntiAffinityFilter","before":2,"after":2,"skipped":false,"reasons":[]},{"name":"ServerGroupAffinityFilter","before":2,"after":2,"skipped":true,"reasons":[]},{"name":"CoreFilter","before":2,"after":2,"skipped":false,"reasons":[]},{"name":"RamFilter","before":2,"after":2,"skipped":false,"reasons":[]},{"name":"DiskFilter","before":2,"after":2,"skipped":false,"reasons":[]},{"name":"BareMetal","before":2,"after":2,"skipped":false,"reasons":[]}],"nearest":[],"leaders":[{"host":"node1","total":1.0,"scores":[{"weigher":"RAMWeigher","raw":61440.0,"multiplier":1.0,"weighted":1.0}]},{"host":"node2","total":0.26666666666666666,"scores":[{"weigher":"RAMWeigher","raw":16384.0,"multiplier":1.0,"weighted":0.26666666666666666}]}]}');
INSERT INTO "schedsvc_decisions" VALUES(5,'2026-12-25 19:35:50.321659','scheduler1','req-27af83ba-de7b-4ca6-a37c-428adf49c45c','server-refused','run_instance',NULL,'{"format":1,"request":{"flavor":"small","vcpus":2,"memory_mb":500000,"disk_gb":20,"extra_specs":{},"image":"","project_id":"","availability_zone":"","group_policy":""},"cause":"RamFilter removed the last 2 of 2; node1: not enough memory (MB, at ratio 1.5): wanted 500000, found 90112","code":"not_enough_memory","hints":[],"seed":64379712758593,"considered":2,"absent":[],"stages":[{"name":"AvailabilityZoneFilter","before":2,"after":2,"skipped":true,"reasons":[]},{"name":"ComputeCapabilitiesFilter","before":2,"after":2,"skipped":true,"reasons":[]},{"name":"ImagePropertiesFilter","before":2,"after":2,"skipped":true,"reasons":[]},{"name":"ServerGroupAntiAffinityFilter","before":2,"after":2,"skipped":true,"reasons":[]},{"name":"ServerGroupAffinityFilter","before":2,"after":2,"skipped":true,"reasons":[]},{"name":"CoreFilter","before":2,"after":2,"skipped":false,"reasons":[]},{"name":"RamFilter","before":2,"after":0,"skipped":false,"reasons":[{"host":"node2","count":2,"code":"not_enough_memory","subject":"MB, at ratio 1.5","wanted":"500000","found":"24576"}]}],"nearest":[{"host":"node1","count":1,"code":"not_enough_memory","subject":"MB, at ratio 1.5","wanted":"500000","found":"90112"},{"host":"node2","count":1,"code":"not_enough_memory","subject":"MB, at ratio 1.5","wanted":"500000","found":"24576"}],"leaders":[]}');
INSERT INTO "schedsvc_decisions" VALUES(6,'2026-12-25 19:35:50.372956','scheduler1','req-04728ea8-3893-4ee4-a4e7-ddac6aaa8239','net-placed','set_network_host','gateway1','{"format":1,"request":{"availability_zone":""},"cause":null,"code":null,"hints":[],"seed":140197441016267,"considered":1,"absent":[],"stages":[{"name":"Zone","before":1,"after":1,"skipped":true,"reasons":[]}],"nearest":[],"leaders":[{"host":"gateway1","total":0.0,"scores":[{"weigher":"LeastLoad","raw":2.0,"multiplier":-1.0,"weighted":-0.0}]}]}');
INSERT INTO "schedsvc_decisions" VALUES(7,'2026-12-25 19:35:50.427353','scheduler1','req-b94483f9-5488-4f56-acb2-df8c56f4eeab','net-reported','set_network_host','gateway1','{"format":1,"request":{"availability_zone":""},"cause":null,"code":null,"hints":[],"seed":156532069775040,"considered":1,"absent":[],"stages":[{"name":"Zone","before":1,"after":1,"skipped":true,"reasons":[]}],"nearest":[],"leaders":[{"host":"gateway1","total":0.0,"scores":[{"weigher":"LeastLoad","raw":3.0,"multiplier":-1.0,"weighted":-0.0}]}]}');
CREATE TABLE schedsvc_journal (
  message_id VARCHAR(64) NOT NULL,
  event VARCHAR(32) NOT NULL,
  created_at DATETIME NOT NULL,
  detail TEXT,
  PRIMARY KEY (message_id, event)
);
INSERT INTO "schedsvc_journal" VALUES('11111111111111111111111111111111','crashes','2026-12-25 19:36:08.983852','2');
INSERT INTO "schedsvc_journal" VALUES('22222222222222222222222222222222','maybe sent','2026-12-25 19:36:08.983852','null');
INSERT INTO "schedsvc_journal" VALUES('33333333333333333333333333333333','refused','2026-12-25 19:36:08.983852','null');
INSERT INTO "schedsvc_journal" VALUES('44444444444444444444444444444444','asked for a report','2026-12-25 19:36:08.983852','"2026-12-25T19:36:08.983852"');
CREATE TABLE schedsvc_ledger (
  id INTEGER NOT NULL,
  version BIGINT NOT NULL,
  releases_pruned_to BIGINT NOT NULL,
  PRIMARY KEY (id)
);
INSERT INTO "schedsvc_ledger" VALUES(1,16,0);
CREATE TABLE schedsvc_releases (
  version BIGINT NOT NULL,
  claim_ids TEXT NOT NULL,
  PRIMARY KEY (version)
);
INSERT INTO "schedsvc_releases" VALUES(15,'["2debe050f1df4d578bb8893f87e99698"]');
CREATE TABLE schedsvc_reports (
  service VARCHAR(32) NOT NULL,
  backend VARCHAR(255) NOT NULL,
  version BIGINT NOT NULL,
  stamp DATETIME NOT NULL,
  received_at DATETIME NOT NULL,
  capabilities TEXT NOT NULL,
  history TEXT NOT NULL,
  PRIMARY KEY (service, backend)
);
INSERT INTO "schedsvc_reports" VALUES('volume','store1@lvm',2,'2026-12-25 19:35:49.764037','2026-12-25 19:35:49.804470','{"availability_zone": "east", "pools": [{"pool_name": "fast", "total_capacity_gb": 1000, "free_capacity_gb": 400, "tier": "ssd"}, {"pool_name": "slow", "total_capacity_gb": 1000, "free_capacity_gb": 900, "tier": "hdd"}]}','{"message_ids": ["83e3419833ef45ae8b5317dee534769e"], "last_sent": {"store1@lvm": "2026-12-25T19:35:49.764037"}}');
INSERT INTO "schedsvc_reports" VALUES('volume','store2@lvm',3,'2026-12-25 19:35:49.852432','2026-12-25 19:35:49.854926','{"availability_zone": "west", "pools": [{"pool_name": "fast", "total_capacity_gb": 1000, "free_capacity_gb": 300, "tier": "ssd"}]}','{"message_ids": ["f7f676c0f02141a9850688e3d40c6508"], "last_sent": {"store2@lvm": "2026-12-25T19:35:49.852432"}}');
INSERT INTO "schedsvc_reports" VALUES('volume','store3@lvm',4,'2026-12-25 19:35:49.893195','2026-12-25 19:35:49.905319','{"disabled": true, "disabled_reason": "repair", "pools": [{"pool_name": "fast", "total_capacity_gb": 1000, "free_capacity_gb": 1000, "tier": "ssd"}]}','{"message_ids": ["2b7ad41c735a4711a7c6e223377a5e25"], "last_sent": {"store3@lvm": "2026-12-25T19:35:49.893195"}}');
INSERT INTO "schedsvc_reports" VALUES('compute','node1',5,'2026-12-25 19:35:49.918151','2026-12-25 19:35:49.955887','{"vcpus": 16, "memory_mb": 65536, "local_gb": 500, "aggregates": [{"name": "east", "metadata": {"availability_zone": "east"}}], "servers": [{"id": "old-1", "flavor": {"name": "small", "vcpus": 2, "memory_mb": 4096, "root_gb": 20}}]}','{"message_ids": ["47293e0d06174cfdbf44c62fc90e7f33"], "last_sent": {"node1": "2026-12-25T19:35:49.918151"}}');
INSERT INTO "schedsvc_reports" VALUES('compute','node2',6,'2026-12-25 19:35:49.985138','2026-12-25 19:35:50.006976','{"vcpus": 8, "memory_mb": 16384, "local_gb": 200}','{"message_ids": ["fda0014efd984ece93871fef89635e7e"], "last_sent": {"node2": "2026-12-25T19:35:49.985138"}}');
INSERT INTO "schedsvc_reports" VALUES('network','gateway1',15,'2026-12-25 19:35:50.445286','2026-12-25 19:35:50.480539','{"networks": ["a", "b", "net-reported"]}','{"message_ids": ["daff368a376341bb951a32aa4925773e", "1361b86fedc1493392cbbcea17b824ee"], "last_sent": {"gateway1": "2026-12-25T19:35:50.445286"}}');
CREATE TABLE schedsvc_requests (
  id VARCHAR(300) NOT NULL,
  state VARCHAR(16) NOT NULL,
  updated_at DATETIME NOT NULL,
  detail TEXT NOT NULL,
  PRIMARY KEY (id)
);
INSERT INTO "schedsvc_requests" VALUES('vol-placed','placed','2026-12-25 19:35:50.110801','{"message_id": "5b836a5d2fcd488ea9db921cdef1f69b", "topic": "volume", "request": {"id": "vol-placed", "size": 50, "volume_type": {"name": "fast", "extra_specs": {"tier": "ssd"}}, "availability_zone": null, "project_id": null}, "host": "store1@lvm", "terms": {"pool": "fast", "size": 50}, "zone": null, "tried": ["store1@lvm#fast"], "set_backends": [], "fault": null}');
INSERT INTO "schedsvc_requests" VALUES('vol-refused','fault','2026-12-25 19:35:50.159676','{"message_id": "1900884448134ee7aa313bebaeac84b9", "topic": "volume", "request": {"id": "vol-refused", "size": 600, "volume_type": {"name": "fast", "extra_specs": {"tier": "ssd"}}, "availability_zone": null, "project_id": null}, "host": null, "terms": {}, "zone": null, "tried": [], "set_backends": [], "fault": {"name": "NoValidHost", "message": "CapacityFilter removed the last 2 of 3; store1@lvm#fast: not enough space (GB, with 50 in flight): wanted 600, found 350; not considered: store3@lvm: service disabled (repair)"}}');
INSERT INTO "schedsvc_requests" VALUES('vol-done','done','2026-12-25 19:35:50.264589','{"message_id": "6c0c8a5371994d4e88dfbb3eaa29f34c", "topic": "volume", "request": {"id": "vol-done", "size": 10, "availability_zone": null, "project_id": null, "volume_type": null}, "host": "store1@lvm", "terms": {"pool": "slow", "size": 10}, "zone": null, "tried": ["store1@lvm#slow"], "set_backends": [], "fault": null}');
INSERT INTO "schedsvc_requests" VALUES('server-placed','placed','2026-12-25 19:35:50.264589','{"message_id": "cc425552b64b402fbb3481145c50c1fc", "topic": "compute", "request": {"id": "server-placed", "flavor": {"name": "small", "vcpus": 2, "memory_mb": 4096, "root_gb": 20}, "instance_group": {"uuid": "web", "policy": "anti-affinity"}, "availability_zone": null, "project_id": null}, "host": "node1", "terms": {"node": "node1"}, "zone": null, "tried": ["node1"], "set_backends": [], "fault": null}');
INSERT INTO "schedsvc_requests" VALUES('server-refused','fault','2026-12-25 19:35:50.321659','{"message_id": "65aab9519f9547319a730fd0f561f163", "topic": "compute", "request": {"id": "server-refused", "flavor": {"name": "small", "vcpus": 2, "memory_mb": 500000, "root_gb": 20}, "availability_zone": null, "project_id": null}, "host": null, "terms": {}, "zone": null, "tried": [], "set_backends": [], "fault": {"name": "NoValidHost", "message": "RamFilter removed the last 2 of 2; node1: not enough memory (MB, at ratio 1.5): wanted 500000, found 90112"}}');
INSERT INTO "schedsvc_requests" VALUES('net-placed','placed','2026-12-25 19:35:50.372956','{"message_id": "d8a9c7e0c1b941b7b2a7f91aca83dd98", "topic": "network", "request": {"id": "net-placed", "availability_zone": null, "project_id": null}, "host": "gateway1", "terms": {}, "zone": null, "tried": ["gateway1"], "set_backends": [], "fault": null}');
INSERT INTO "schedsvc_requests" VALUES('net-reported','placed','2026-12-25 19:35:50.427353','{"message_id": "aca37455e26545a88fd0d8acd3303d55", "topic": "network", "request": {"id": "net-reported", "availability_zone": null, "project_id": null}, "host": "gateway1", "terms": {}, "zone": null, "tried": ["gateway1"], "set_backends": [], "fault": null}');
CREATE TABLE schedsvc_version (
  version_num VARCHAR(32) NOT NULL,
  CONSTRAINT schedsvc_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "schedsvc_version" VALUES('0001');
CREATE INDEX ix_schedsvc_reports_version ON schedsvc_reports (version);
CREATE INDEX ix_schedsvc_claims_version ON schedsvc_claims (version);
CREATE INDEX ix_schedsvc_journal_created_at ON schedsvc_journal (created_at);
CREATE INDEX ix_schedsvc_decisions_resource_id ON schedsvc_decisions (resource_id);
CREATE INDEX ix_schedsvc_decisions_created_at ON schedsvc_decisions (created_at);
CREATE INDEX ix_schedsvc_decisions_request_id ON schedsvc_decisions (request_id);
CREATE INDEX ix_schedsvc_requests_updated_at ON schedsvc_requests (updated_at);
COMMIT;
