using System.Linq;
using Unity.MLAgents;
using UnityEngine;

namespace UnityBridge.Samples
{
    /// <summary>
    /// A corridor with a dragon at its left end and a door at its right. The dragon eats the first
    /// explorer to reach it, which opens the door, and the group wins when another reaches that.
    /// Add it to an empty GameObject: it builds the rest. Duplicate that object for more arenas.
    /// </summary>
    [RequireComponent(typeof(EpisodeArena))]
    public sealed class Dungeon : MonoBehaviour, IEpisodeBeginHandler, IEpisodeEndHandler
    {
        public const int Dragon = -3;
        public const int Door = 3;

        readonly Explorer[] m_Explorers = new Explorer[3];
        EpisodeArena m_Arena;
        SimpleMultiAgentGroup m_Group;
        GameObject m_Dragon;

        public bool IsOpen => !m_Dragon.activeSelf;

        public Explorer Leftmost => m_Explorers.OrderBy(each => !each.gameObject.activeSelf).ThenBy(each => each.Place).First();

        /// <summary>Whether the explorers have acted since the rules were last applied.</summary>
        public bool HasMoved { get; set; }

        public void OnEpisodeBeginning(Episode game)
        {
            HasMoved = false;
            m_Dragon.SetActive(true);
            foreach (var explorer in m_Explorers)
            {
                explorer.Place = game.Options.GetInt("start", fallback: game.Random.Next(-1, 2));
                // An agent leaves its group as it is disabled, so the one that was eaten registers again.
                explorer.gameObject.SetActive(true);
                m_Group.RegisterAgent(explorer);
            }
        }

        public void OnEpisodeEnded(Episode game) => game.Report("door_open", IsOpen ? 1 : 0);

        void Awake()
        {
            m_Arena = GetComponent<EpisodeArena>();
            m_Arena.MaxStep = m_Arena.MaxStep == 0 ? 16 : m_Arena.MaxStep;
            m_Group = new SimpleMultiAgentGroup();
            m_Dragon = Build(PrimitiveType.Cube, "Dragon", Dragon);
            Build(PrimitiveType.Cube, "Door", Door);
            for (var i = 0; i < m_Explorers.Length; i++)
            {
                // It has its parent before it is an agent, which makes it a member of the arena.
                var body = Build(PrimitiveType.Sphere, $"Explorer {i}", 0);
                m_Explorers[i] = body.AddComponent<Explorer>();
                body.AddComponent<EpisodeDecisionRequester>().DecisionPeriod = 1;
            }
        }

        void FixedUpdate()
        {
            if (!HasMoved)
            {
                return;
            }
            HasMoved = false;
            m_Arena.AddGroupReward(m_Group, -0.02f);
            if (!IsOpen && Leftmost.Place == Dragon)
            {
                m_Dragon.SetActive(false);
                Leftmost.gameObject.SetActive(false);
            }
            if (IsOpen && m_Explorers.Any(each => each.Place == Door))
            {
                m_Arena.AddGroupReward(m_Group, 1f);
                m_Arena.End("escaped");
            }
        }

        GameObject Build(PrimitiveType shape, string label, int place)
        {
            var part = GameObject.CreatePrimitive(shape);
            part.name = label;
            part.transform.SetParent(transform, false);
            part.transform.localPosition = new Vector3(place, 0f, 0f);
            return part;
        }
    }
}
