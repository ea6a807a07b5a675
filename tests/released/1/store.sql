PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE meta(name TEXT PRIMARY KEY, value ANY NOT NULL) STRICT, WITHOUT ROWID;
INSERT INTO meta VALUES('anchor',1798284271619);
INSERT INTO meta VALUES('boot_id',replace('aea35c30-a2d0-471f-8111-0b78388472b4\n','\n',char(10)));
INSERT INTO meta VALUES('secret','6b1d22dffc653eba3540d20763290b7d5eb1bca15f6376680d9c8c03e1424e88');
INSERT INTO meta VALUES('tick',1798286313601);
CREATE TABLE project(name TEXT PRIMARY KEY, code TEXT NOT NULL, since INTEGER NOT NULL) STRICT;
INSERT INTO project VALUES('demo','10e0b60191d85bd9d18d6854e0feb1d76545c729',1798286310);
CREATE TABLE seen(
  project TEXT NOT NULL,
  hash BLOB NOT NULL,
  PRIMARY KEY(project, hash)
) STRICT, WITHOUT ROWID;
INSERT INTO seen VALUES('demo',X'076832b948fefa64514252bff7bf52f4f8bba50e146a69e1394cd6b3a99516b0');
INSERT INTO seen VALUES('demo',X'12e3ded54d1f91d4faa79efd442b35f6eeb2debc2947e95b2a1c2552a25c2b2b');
INSERT INTO seen VALUES('demo',X'2a248fc4ab213dcad879066feb04acdf7316631fb5441137a511b8e9a8ea0a13');
INSERT INTO seen VALUES('demo',X'38282fd391e8cc50a539fb9161f485ad303ff0205af9a86665990752c59b64e3');
INSERT INTO seen VALUES('demo',X'42629ff9ea9a8b13ee34893ef69db14be6090553bcf1eaee7c0166c11a1c4fd6');
INSERT INTO seen VALUES('demo',X'50f25647879e366ba4ba970302140dfe1d682927411b1d4696c1e320f1c60c01');
INSERT INTO seen VALUES('demo',X'57b710e86aeb52643d6fb4358aba57ca3f144cd77b301c6ed0ac92816b03c869');
INSERT INTO seen VALUES('demo',X'58121d9ca23e94266478d187f3bb487800189a08ea72b9efd99244ff67353a30');
INSERT INTO seen VALUES('demo',X'5c7b20a13554587e710e4b7109c2a3da362aa5ee7b11a9101d9fde4b4fdc39a9');
INSERT INTO seen VALUES('demo',X'64d3d4a9ce5ba3cba10d428b67624bf3925ee51a9e84050c2d3a17fdd2bc9a23');
INSERT INTO seen VALUES('demo',X'65da60db820ac898dc7fc9fb27194bf2b79747a36531f312e95e3a3a9dff3406');
INSERT INTO seen VALUES('demo',X'78ba9130c3b9f61ea16d93ac060c433f14ea198d24a9239f0316a47b4c138990');
INSERT INTO seen VALUES('demo',X'7b5d71c7d8969ee3357065180c83eb3560d34749dd812cfdeae9298266dd5be7');
INSERT INTO seen VALUES('demo',X'7da3dfa03af2f3fdc68a93a19ffbe16f099731ad8374e7c8d70ddddd8f3fec44');
INSERT INTO seen VALUES('demo',X'7f6e2a4aaf16c1f20b3edb933c633408c48fc176aa11c91b031580d0215e3778');
INSERT INTO seen VALUES('demo',X'7f77a3b66e38c4ac4eed4196ad27db93ef0267bf209db95fe16e7a97f002abad');
INSERT INTO seen VALUES('demo',X'84051f1787794ccd8a3f8c49ff1ea2d5fd9349acf486602e848245954efaa342');
INSERT INTO seen VALUES('demo',X'89f24ff5a523c6cd268eb6f3c7805c96cba29b9d9abaf1e8ea9ac0169c123186');
INSERT INTO seen VALUES('demo',X'8bc45c3b2450ee162a3a92748fe5e737b39fc696bfbdd784158965bc8bf8ffcc');
INSERT INTO seen VALUES('demo',X'8c7673d00bf42a25b829aa6e8be1428fcf3244813047e7d2824c0d02ce18b7b0');
INSERT INTO seen VALUES('demo',X'915041295ad31d39785b3d63fb0100d0fec0aa94e5bf043041b1f9ba7bd5533e');
INSERT INTO seen VALUES('demo',X'92c5b614894c67783f1298a0747cf88f6f2ba868e64a5770b4d477ed208b00b8');
INSERT INTO seen VALUES('demo',X'99dd4668c3eec873222d6da4696d4f09f8b34d10b6b735dc58d8c29079d308ef');
INSERT INTO seen VALUES('demo',X'a5dbb4ccea708186078e72b29665fc734d0985210074500763a6b9e47d2be9d3');
INSERT INTO seen VALUES('demo',X'b63ff8eac242c89d83ec9b0bfc2db639537aebc1e9795ea65cb5a8435d94ab67');
INSERT INTO seen VALUES('demo',X'c32f88ccdfa6a8d6ad33c9a57a8237ec2da73a7a069eb766cc2ec3bbf8b3a76c');
INSERT INTO seen VALUES('demo',X'c8afbf160addad343a5adab56e3859075b9834c7024326c456bd4bfbccfee6df');
INSERT INTO seen VALUES('demo',X'c9f26ba0afc13e1c57eb3bb328b36adb5ab048dd337aaab6b24adabc5f2a956a');
INSERT INTO seen VALUES('demo',X'ca7e30339fac6924077bc74ccada0bea32b7af2442556734bc7ff0cf481aba2f');
INSERT INTO seen VALUES('demo',X'cb05183bf9ec5d33e13bb15e6e29d9103d92d6d741880b679e95d00946602dd6');
INSERT INTO seen VALUES('demo',X'cc7ac900d060b7eb5a2798c1190d767481deb77680efdb760ae3d8f0f6a09e00');
INSERT INTO seen VALUES('demo',X'dadd82c51ef2cc849c46a7b0ce9e404082675667e28646a56f082552d3def81f');
INSERT INTO seen VALUES('demo',X'e846ce6b75ac3c9d3e0aef670dea32a532aa357fc8599bb848bc82fc45cd308f');
INSERT INTO seen VALUES('demo',X'ff02716d4c5f3648e59e57cd382d66593759ee41a3f9a045217113c34117eb75');
CREATE TABLE wanted(
  project TEXT NOT NULL,
  hash TEXT NOT NULL,
  asked INTEGER NOT NULL,
  PRIMARY KEY(project, hash)
) STRICT, WITHOUT ROWID;
CREATE TABLE inbox(
  project TEXT NOT NULL,
  hash TEXT NOT NULL,
  thread TEXT NOT NULL,
  user TEXT NOT NULL,
  date INTEGER NOT NULL,
  has_order INTEGER NOT NULL,
  stops TEXT,        -- the run that its first stop names
  rank INTEGER,      -- how soon its receipt is read
  round INTEGER,     -- the tick of its ranking; a later round holds only later arrivals
  received INTEGER,  -- the receipt's time
  receipt TEXT,      -- JSON
  UNIQUE(project, hash)
) STRICT;
CREATE TABLE inbox_text(
  project TEXT NOT NULL,
  hash TEXT NOT NULL,
  text TEXT NOT NULL,
  UNIQUE(project, hash),
  FOREIGN KEY(project, hash) REFERENCES inbox(project, hash) ON DELETE CASCADE
) STRICT;
CREATE TABLE run(
  seq INTEGER PRIMARY KEY,
  id TEXT NOT NULL UNIQUE,
  project TEXT NOT NULL,
  thread TEXT NOT NULL,
  checking INTEGER NOT NULL DEFAULT 0,
  holds_place INTEGER NOT NULL DEFAULT 0,
  wants_place INTEGER,  -- since this tick
  wake INTEGER,
  listens INTEGER NOT NULL DEFAULT 0,
  ended INTEGER,        -- at this tick
  swept INTEGER NOT NULL DEFAULT 0,  -- 1: its workspace is gone; 2: its log too
  workspace TEXT,
  branch TEXT,
  trigger_name TEXT NOT NULL DEFAULT '',
  record TEXT NOT NULL  -- JSON
) STRICT;
INSERT INTO run VALUES(1,'c9f26ba0afc13e1c57eb3bb328b36adb5ab048dd337aaab6b24adabc5f2a956a','demo','forumpost/8bc45c3b2450ee162a3a92748fe5e737b39fc696bfbdd784158965bc8bf8ffcc',0,0,NULL,NULL,0,1798286311251,0,'/srv/lab-1/state/work/builder/c9f26ba0afc13e1c57eb3bb328b36adb5ab048dd337aaab6b24adabc5f2a956a','trunk','checks','{"id":"c9f26ba0afc13e1c57eb3bb328b36adb5ab048dd337aaab6b24adabc5f2a956a","project":"demo","thread":{"Forum":"8bc45c3b2450ee162a3a92748fe5e737b39fc696bfbdd784158965bc8bf8ffcc"},"sender":"lab-1","received":1798286310,"date":1798286310906,"admitted":1798286310905,"last_date":1798286311253,"objective":"A trigger''s check (trunk at b63ff8eac242)","user":"builder","hears":["*"],"letters":"goi","has_login":false,"workspace":"/srv/lab-1/state/work/builder/c9f26ba0afc13e1c57eb3bb328b36adb5ab048dd337aaab6b24adabc5f2a956a","homes":[],"of":"b63ff8eac242c89d83ec9b0bfc2db639537aebc1e9795ea65cb5a8435d94ab67","checkin":"b63ff8eac242c89d83ec9b0bfc2db639537aebc1e9795ea65cb5a8435d94ab67","branch":"trunk","trigger":"checks","trusted":true,"stepped":false,"postponed":0,"overfed":false,"ended":1798286311251,"posts":0,"denied":[],"requests":{},"state":{"rules":{"session":null,"wall":"1h","turn_wall":null,"idle":null,"max_turns":null,"pause_after":8,"stdout_when":"always","stderr_when":null,"outlives_node":false,"needs_clean_up":false},"phase":{"Ended":{"reason":"exited","exit":0}},"started":1798286311190,"ending":null,"turns":1,"said_queued":false,"touched":true,"shut_down":false,"posted":false,"waiting":[],"overflowed":false,"streak":0,"paused":false,"busy_at":1798286311190}}');
INSERT INTO run VALUES(2,'076832b948fefa64514252bff7bf52f4f8bba50e146a69e1394cd6b3a99516b0','demo','forumpost/076832b948fefa64514252bff7bf52f4f8bba50e146a69e1394cd6b3a99516b0',0,0,NULL,NULL,0,1798286312125,0,'/srv/lab-1/state/work/builder/076832b948fefa64514252bff7bf52f4f8bba50e146a69e1394cd6b3a99516b0',NULL,'','{"id":"076832b948fefa64514252bff7bf52f4f8bba50e146a69e1394cd6b3a99516b0","project":"demo","thread":{"Forum":"076832b948fefa64514252bff7bf52f4f8bba50e146a69e1394cd6b3a99516b0"},"sender":"alice","received":1798286311,"date":1798286311451,"admitted":1798286312015,"last_date":1798286312126,"objective":"An ended run.","user":"builder","hears":["*"],"letters":"goi","has_login":false,"workspace":"/srv/lab-1/state/work/builder/076832b948fefa64514252bff7bf52f4f8bba50e146a69e1394cd6b3a99516b0","homes":[],"of":null,"checkin":null,"branch":null,"trigger":null,"trusted":false,"stepped":false,"postponed":0,"overfed":false,"ended":1798286312125,"posts":0,"denied":[],"requests":{},"state":{"rules":{"session":null,"wall":"1h","turn_wall":null,"idle":null,"max_turns":null,"pause_after":8,"stdout_when":"always","stderr_when":null,"outlives_node":false,"needs_clean_up":true},"phase":{"Ended":{"reason":"exited","exit":3}},"started":1798286312037,"ending":null,"turns":1,"said_queued":false,"touched":true,"shut_down":false,"posted":false,"waiting":[],"overflowed":false,"streak":0,"paused":false,"busy_at":1798286312037}}');
INSERT INTO run VALUES(3,'38282fd391e8cc50a539fb9161f485ad303ff0205af9a86665990752c59b64e3','demo','forumpost/38282fd391e8cc50a539fb9161f485ad303ff0205af9a86665990752c59b64e3',0,0,NULL,1798289912440,1,NULL,0,'/srv/lab-1/state/work/builder/38282fd391e8cc50a539fb9161f485ad303ff0205af9a86665990752c59b64e3',NULL,'','{"id":"38282fd391e8cc50a539fb9161f485ad303ff0205af9a86665990752c59b64e3","project":"demo","thread":{"Forum":"38282fd391e8cc50a539fb9161f485ad303ff0205af9a86665990752c59b64e3"},"sender":"alice","received":1798286312,"date":1798286312242,"admitted":1798286312419,"last_date":1798286312505,"objective":"An idle session.","user":"builder","hears":["*"],"letters":"goi","has_login":false,"workspace":"/srv/lab-1/state/work/builder/38282fd391e8cc50a539fb9161f485ad303ff0205af9a86665990752c59b64e3","homes":[],"of":null,"checkin":null,"branch":null,"trigger":null,"trusted":false,"stepped":false,"postponed":0,"overfed":false,"ended":null,"posts":0,"denied":[],"requests":{},"state":{"rules":{"session":"start","wall":"1h","turn_wall":null,"idle":null,"max_turns":null,"pause_after":8,"stdout_when":"always","stderr_when":null,"outlives_node":false,"needs_clean_up":false},"phase":"Idle","started":1798286312440,"ending":null,"turns":1,"said_queued":false,"touched":true,"shut_down":false,"posted":false,"waiting":[],"overflowed":false,"streak":0,"paused":false,"busy_at":1798286312505}}');
INSERT INTO run VALUES(4,'92c5b614894c67783f1298a0747cf88f6f2ba868e64a5770b4d477ed208b00b8','demo','forumpost/92c5b614894c67783f1298a0747cf88f6f2ba868e64a5770b4d477ed208b00b8',0,0,NULL,NULL,0,1798286313578,0,'/srv/lab-1/state/work/builder/92c5b614894c67783f1298a0747cf88f6f2ba868e64a5770b4d477ed208b00b8',NULL,'','{"id":"92c5b614894c67783f1298a0747cf88f6f2ba868e64a5770b4d477ed208b00b8","project":"demo","thread":{"Forum":"92c5b614894c67783f1298a0747cf88f6f2ba868e64a5770b4d477ed208b00b8"},"sender":"alice","received":1798286312,"date":1798286312611,"admitted":1798286312782,"last_date":1798286313579,"objective":"A run whose end is not sent.","user":"builder","hears":["*"],"letters":"goi","has_login":false,"workspace":"/srv/lab-1/state/work/builder/92c5b614894c67783f1298a0747cf88f6f2ba868e64a5770b4d477ed208b00b8","homes":[],"of":null,"checkin":null,"branch":null,"trigger":null,"trusted":false,"stepped":false,"postponed":0,"overfed":false,"ended":1798286313578,"posts":0,"denied":[],"requests":{},"state":{"rules":{"session":null,"wall":"1h","turn_wall":null,"idle":null,"max_turns":null,"pause_after":8,"stdout_when":"always","stderr_when":null,"outlives_node":false,"needs_clean_up":false},"phase":{"Ended":{"reason":"exited","exit":0}},"started":1798286312805,"ending":null,"turns":1,"said_queued":false,"touched":true,"shut_down":false,"posted":false,"waiting":[],"overflowed":false,"streak":0,"paused":false,"busy_at":1798286312805}}');
INSERT INTO run VALUES(5,'78ba9130c3b9f61ea16d93ac060c433f14ea198d24a9239f0316a47b4c138990','demo','forumpost/78ba9130c3b9f61ea16d93ac060c433f14ea198d24a9239f0316a47b4c138990',0,1,NULL,NULL,0,NULL,0,'/srv/lab-1/state/work/builder/78ba9130c3b9f61ea16d93ac060c433f14ea198d24a9239f0316a47b4c138990',NULL,'','{"id":"78ba9130c3b9f61ea16d93ac060c433f14ea198d24a9239f0316a47b4c138990","project":"demo","thread":{"Forum":"78ba9130c3b9f61ea16d93ac060c433f14ea198d24a9239f0316a47b4c138990"},"sender":"alice","received":1798286312,"date":1798286312874,"admitted":1798286313037,"last_date":1798286313601,"objective":"A run that ended while the node was down.","user":"builder","hears":["*"],"letters":"goi","has_login":false,"workspace":"/srv/lab-1/state/work/builder/78ba9130c3b9f61ea16d93ac060c433f14ea198d24a9239f0316a47b4c138990","homes":[],"of":null,"checkin":null,"branch":null,"trigger":null,"trusted":false,"stepped":false,"postponed":0,"overfed":false,"ended":null,"posts":0,"denied":[],"requests":{},"state":{"rules":{"session":null,"wall":"1h","turn_wall":null,"idle":null,"max_turns":null,"pause_after":8,"stdout_when":"always","stderr_when":null,"outlives_node":true,"needs_clean_up":false},"phase":{"Running":{"turn":1,"deadline":1798289913601,"limit":"wall"}},"started":1798286313601,"ending":null,"turns":1,"said_queued":true,"touched":true,"shut_down":false,"posted":false,"waiting":[],"overflowed":false,"streak":0,"paused":false,"busy_at":1798286313601}}');
INSERT INTO run VALUES(6,'58121d9ca23e94266478d187f3bb487800189a08ea72b9efd99244ff67353a30','demo','forumpost/58121d9ca23e94266478d187f3bb487800189a08ea72b9efd99244ff67353a30',0,0,1798286313484,NULL,0,NULL,0,'/srv/lab-1/state/work/builder/58121d9ca23e94266478d187f3bb487800189a08ea72b9efd99244ff67353a30',NULL,'','{"id":"58121d9ca23e94266478d187f3bb487800189a08ea72b9efd99244ff67353a30","project":"demo","thread":{"Forum":"58121d9ca23e94266478d187f3bb487800189a08ea72b9efd99244ff67353a30"},"sender":"alice","received":1798286313,"date":1798286313124,"admitted":1798286313296,"last_date":1798286313484,"objective":"A queued run.","user":"builder","hears":["*"],"letters":"goi","has_login":false,"workspace":"/srv/lab-1/state/work/builder/58121d9ca23e94266478d187f3bb487800189a08ea72b9efd99244ff67353a30","homes":[],"of":"dev","checkin":null,"branch":null,"trigger":null,"trusted":false,"stepped":false,"postponed":0,"overfed":false,"ended":null,"posts":0,"denied":[],"requests":{},"state":{"rules":{"session":null,"wall":"1h","turn_wall":null,"idle":null,"max_turns":null,"pause_after":8,"stdout_when":"always","stderr_when":null,"outlives_node":false,"needs_clean_up":false},"phase":"Waiting","started":null,"ending":null,"turns":0,"said_queued":true,"touched":false,"shut_down":false,"posted":false,"waiting":[],"overflowed":false,"streak":0,"paused":false,"busy_at":0}}');
CREATE TABLE series(
  project TEXT NOT NULL,
  branch TEXT NOT NULL,
  trigger_name TEXT NOT NULL,
  latest INTEGER NOT NULL,
  PRIMARY KEY(project, branch, trigger_name)
) STRICT, WITHOUT ROWID;
INSERT INTO series VALUES('demo','trunk','checks',1);
CREATE TABLE message(run TEXT PRIMARY KEY, json TEXT NOT NULL) STRICT;
INSERT INTO message VALUES('38282fd391e8cc50a539fb9161f485ad303ff0205af9a86665990752c59b64e3','{"node":"lab-1","objective":"An idle session.","workspace":[{"step":"directory","at":"$$root$$/$$user$$/$$run$$"}],"sandbox":{"uid":1000,"gid":1000,"network":false,"own_session":true,"ends_with_node":true,"read_only":["/usr","/bin","/lib","/lib64","$$release$$"],"read_write":["$$workspace$$"],"proc":"/proc","dev":"/dev","tmp":"/tmp"},"process":{"user":"builder","command":["sh","-c","mark() { : > \"$HOME/$1.mark\"; }\nhold() { mark holding; until [ -e \"$HOME/released\" ]; do sleep 0.05; done; }\necho x >> turns; echo turn $(wc -l < turns); tail -n 1"],"cwd":"$$workspace$$","env":{"HOME":"$$workspace$$","PATH":"$$release$$:/usr/bin:/bin"},"keep":{"stdout_when":"always","head":"4KiB","tail":"12KiB"},"session":true}}');
INSERT INTO message VALUES('78ba9130c3b9f61ea16d93ac060c433f14ea198d24a9239f0316a47b4c138990','{"node":"lab-1","objective":"A run that ended while the node was down.","workspace":[{"step":"directory","at":"$$root$$/$$user$$/$$run$$"}],"sandbox":{"uid":1000,"gid":1000,"network":false,"own_session":true,"ends_with_node":false,"read_only":["/usr","/bin","/lib","/lib64","$$release$$"],"read_write":["$$workspace$$"],"proc":"/proc","dev":"/dev","tmp":"/tmp"},"process":{"user":"builder","command":["sh","-c","mark() { : > \"$HOME/$1.mark\"; }\nhold() { mark holding; until [ -e \"$HOME/released\" ]; do sleep 0.05; done; }\necho before; hold; echo after $TOKEN >&2; exit 7"],"cwd":"$$workspace$$","env":{"HOME":"$$workspace$$","PATH":"$$release$$:/usr/bin:/bin"},"keep":{"stdout_when":"always","head":"4KiB","tail":"12KiB"},"secrets":["TOKEN"]}}');
INSERT INTO message VALUES('58121d9ca23e94266478d187f3bb487800189a08ea72b9efd99244ff67353a30','{"node":"lab-1","objective":"A queued run.","workspace":[{"step":"directory","at":"$$root$$/$$user$$/$$run$$"},{"step":"password"},{"step":"clone","into":"$$workspace$$/clone"},{"step":"checkout","of":"dev","into":"$$workspace$$/tree"}],"sandbox":{"uid":1000,"gid":1000,"network":false,"own_session":true,"ends_with_node":true,"read_only":["/usr","/bin","/lib","/lib64","$$release$$"],"read_write":["$$workspace$$"],"proc":"/proc","dev":"/dev","tmp":"/tmp"},"process":{"user":"builder","command":["sh","-c","mark() { : > \"$HOME/$1.mark\"; }\nhold() { mark holding; until [ -e \"$HOME/released\" ]; do sleep 0.05; done; }\ncat BRANCH"],"cwd":"$$tree$$","env":{"HOME":"$$workspace$$","PATH":"$$release$$:/usr/bin:/usr/bin:/bin"},"keep":{"stdout_when":"always","head":"4KiB","tail":"12KiB"}}}');
CREATE TABLE heard(
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  run TEXT NOT NULL,
  post TEXT NOT NULL,
  turn INTEGER,
  line TEXT NOT NULL,
  UNIQUE(run, post)
) STRICT;
CREATE TABLE early_stop(
  run TEXT NOT NULL,
  project TEXT NOT NULL,
  thread TEXT NOT NULL,
  sender TEXT NOT NULL,
  admin INTEGER NOT NULL,
  PRIMARY KEY(run, project, thread, sender)
) STRICT, WITHOUT ROWID;
CREATE TABLE answered(project TEXT NOT NULL, sender TEXT NOT NULL, tick INTEGER NOT NULL) STRICT;
CREATE TABLE outbox(
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  project TEXT NOT NULL,
  bytes BLOB NOT NULL
) STRICT;
INSERT INTO outbox VALUES(16,'demo',X'4420323032362d31322d32365431313a35383a33332e3537380a4720393263356236313438393463363737383366313239386130373437636638386636663262613836386536346135373730623464343737656432303862303062380a4920393263356236313438393463363737383366313239386130373437636638386636663262613836386536346135373730623464343737656432303862303062380a4e20746578742f782d6d61726b646f776e0a55206c61622d310a572035350a2a2a7374646f75742a2a206f662072756e203932633562363134383934633a0a0a202020206e6f742073656e74207965740a202020200a0a5a2039306233653161373663633831393839343663663235343838336134613030650a');
INSERT INTO outbox VALUES(17,'demo',X'4420323032362d31322d32365431313a35383a33332e3537390a4720393263356236313438393463363737383366313239386130373437636638386636663262613836386536346135373730623464343737656432303862303062380a4920393263356236313438393463363737383366313239386130373437636638386636663262613836386536346135373730623464343737656432303862303062380a4e20746578742f782d6d61726b646f776e0a55206c61622d310a57203335390a2a2a5061737365642a2a3a2065786974203020616674657220373733206d73206f6e206c61622d312e205b46756c6c206c6f675d2868747470733a2f2f63692e6578616d706c652e6f72672f72756e2f393263356236313438393463363737383366313239386130373437636638386636663262613836386536346135373730623464343737656432303862303062382f61623366646432303839373134626161393230333066316363383839333163643964653639316566290a0a6060606a736f6e0a7b0a2020226f6378223a20312c20226b696e64223a2022656e646564222c20226e6f6465223a20226c61622d31222c0a20202272756e223a202239326335623631343839346336373738336631323938613037343763663838663666326261383638653634613537373062346434373765643230386230306238222c0a202022726561736f6e223a2022657869746564222c202265786974223a20300a7d0a6060600a0a5a2036373961333534303262313961313733323631363431643563646535636664330a');
INSERT INTO outbox VALUES(18,'demo',X'4420323032362d31322d32365431313a35383a33332e3630310a4720373862613931333063336239663631656131366439336163303630633433336631346561313938643234613932333966303331366134376234633133383939300a4920373862613931333063336239663631656131366439336163303630633433336631346561313938643234613932333966303331366134376234633133383939300a4e20746578742f782d6d61726b646f776e0a55206c61622d310a57203634330a2a2a537461727465642a2a206f6e206c61622d312e205b4c697665206c6f675d2868747470733a2f2f63692e6578616d706c652e6f72672f72756e2f373862613931333063336239663631656131366439336163303630633433336631346561313938643234613932333966303331366134376234633133383939302f63646265353838393464323733616434336562666535313937363730313131636663646330353733290a0a6060606a736f6e0a7b0a2020226f6378223a20312c20226b696e64223a202273746172746564222c20226e6f6465223a20226c61622d31222c0a20202272756e223a202237386261393133306333623966363165613136643933616330363063343333663134656131393864323461393233396630333136613437623463313338393930222c0a20202276616c756573223a207b0a20202020226e6f6465223a20226c61622d31222c202270726f6a656374223a202264656d6f222c202272656c65617365223a20222f7372762f62696e222c0a2020202022726f6f74223a20222f7372762f6c61622d312f73746174652f776f726b222c0a202020202272756e223a202237386261393133306333623966363165613136643933616330363063343333663134656131393864323461393233396630333136613437623463313338393930222c0a202020202275736572223a20226275696c646572222c0a2020202022776f726b7370616365223a20222f7372762f6c61622d312f73746174652f776f726b2f6275696c6465722f37386261393133306333623966363165613136643933616330363063343333663134656131393864323461393233396630333136613437623463313338393930220a20207d0a7d0a6060600a0a5a2037383431376230343830393033653832346465616561643962396536646665370a');
CREATE TABLE trigger_look(
  project TEXT NOT NULL,
  name TEXT NOT NULL,
  looked INTEGER NOT NULL,
  PRIMARY KEY(project, name)
) STRICT, WITHOUT ROWID;
INSERT INTO trigger_look VALUES('demo','checks',1798286310400);
CREATE TABLE trigger_leaf(
  project TEXT NOT NULL,
  name TEXT NOT NULL,
  branch TEXT NOT NULL,
  checkin TEXT NOT NULL,
  PRIMARY KEY(project, name, branch, checkin)
) STRICT, WITHOUT ROWID;
INSERT INTO trigger_leaf VALUES('demo','checks','dev','2a248fc4ab213dcad879066feb04acdf7316631fb5441137a511b8e9a8ea0a13');
INSERT INTO trigger_leaf VALUES('demo','checks','trunk','b63ff8eac242c89d83ec9b0bfc2db639537aebc1e9795ea65cb5a8435d94ab67');
CREATE TABLE trigger_thread(
  project TEXT NOT NULL,
  name TEXT NOT NULL,
  branch TEXT NOT NULL,
  root TEXT NOT NULL,
  run TEXT NOT NULL,
  PRIMARY KEY(project, name, branch)
) STRICT, WITHOUT ROWID;
INSERT INTO trigger_thread VALUES('demo','checks','trunk','8bc45c3b2450ee162a3a92748fe5e737b39fc696bfbdd784158965bc8bf8ffcc','c9f26ba0afc13e1c57eb3bb328b36adb5ab048dd337aaab6b24adabc5f2a956a');
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('outbox',18);
CREATE INDEX wanted_by_age ON wanted(project, asked);
CREATE INDEX inbox_by_rank ON inbox(project, received IS NULL, rank, round, date);
CREATE INDEX inbox_by_thread ON inbox(project, thread, rank);
CREATE INDEX run_live ON run(project, seq) WHERE ended IS NULL;
CREATE INDEX run_checking ON run(project, seq) WHERE checking;
CREATE INDEX run_placed ON run(project) WHERE holds_place;
CREATE INDEX run_wanting ON run(project, wants_place, seq) WHERE wants_place IS NOT NULL;
CREATE INDEX run_waking ON run(project, wake) WHERE wake IS NOT NULL;
CREATE INDEX run_listening ON run(project, thread) WHERE listens;
CREATE INDEX run_unswept ON run(swept, ended) WHERE swept < 2;
CREATE INDEX run_workspace ON run(workspace) WHERE workspace IS NOT NULL;
CREATE INDEX run_series ON run(project, branch, trigger_name, seq) WHERE branch IS NOT NULL;
CREATE INDEX series_by_latest ON series(latest);
CREATE TRIGGER run_joins_series AFTER UPDATE OF branch ON run
WHEN new.branch IS NOT NULL AND new.branch IS NOT old.branch BEGIN
  INSERT INTO series VALUES(new.project, new.branch, new.trigger_name, new.seq)
  ON CONFLICT DO UPDATE SET latest = max(latest, excluded.latest);
END;
CREATE INDEX heard_by_turn ON heard(run, turn, seq);
CREATE INDEX answered_by_sender ON answered(project, sender, tick);
CREATE INDEX outbox_by_project ON outbox(project, seq);
COMMIT;
PRAGMA user_version=1;
