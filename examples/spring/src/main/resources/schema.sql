create table if not exists project (
  id bigint primary key,
  name varchar(100) not null
) character set utf8mb4;

-- User names go into cache keys, so the database must compare them exactly as Redis does.
create table if not exists member (
  project_id bigint not null references project (id),
  user_name varchar(40) collate utf8mb4_nopad_bin not null,
  role enum ('OWNER', 'REVIEWER') not null,
  primary key (project_id, user_name)
) character set utf8mb4;

create table if not exists task (
  id bigint auto_increment primary key,
  project_id bigint not null references project (id),
  title varchar(100) not null,
  reviewer varchar(40) collate utf8mb4_nopad_bin not null,
  status enum ('PENDING', 'APPROVED', 'REJECTED') not null default 'PENDING'
) character set utf8mb4;

create table if not exists shop (
  id bigint primary key,
  name varchar(100) not null,
  version bigint not null default 1
) character set utf8mb4;

create table if not exists shop_views (
  shop_id bigint primary key references shop (id),
  views bigint not null
);
