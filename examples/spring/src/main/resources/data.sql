insert ignore into project values (1, 'Street signs');
insert ignore into member values (1, 'owner', 'OWNER'), (1, 'reviewer-1', 'REVIEWER'), (1, 'reviewer-2', 'REVIEWER');
insert ignore into task (id, project_id, title, reviewer)
  select seq, 1, concat('Photo ', seq), concat('reviewer-', 1 + seq % 2) from seq_1_to_40;
insert ignore into shop (id, name) values (1, 'Noodle House'), (2, '老街茶馆'), (3, 'Fish & <Chips>');
